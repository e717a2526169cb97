/* treespec-drafter. */
#include "drafter_svc/program.h"

int main(int argc, char **argv) {
    return ts_drafter_main(argc, argv, NULL);
}
