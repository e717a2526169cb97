/* treespec-verifier. */
#include "verifier_svc/program.h"

int main(int argc, char **argv) {
    return ts_verifier_main(argc, argv, NULL);
}
