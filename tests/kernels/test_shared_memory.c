/* Every kernel's shared memory fits an sm_120 block. No GPU is needed: the static sizes are read from the sm_120
 * machine code that the build keeps, and the dynamic sizes from the list that every launch goes through. */
#include "common/formats/file.h"
#include "kernels/cuda/core/kernel_list.h"
#include "tests/support/harness.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>

#if defined(CUBIN_SUFFIX)

enum {
    /* CUDA keeps these for itself in every block, besides the 101,376 that a kernel may have. */
    RESERVED_BYTES = 1024
};

typedef struct cubin_facts {
    int kernels;
    size_t most_static_bytes;
} cubin_facts;

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

/* A cubin is an ELF file, with sections .nv.constant0.KERNEL for each kernel and .nv.shared.KERNEL where it has any.
 * From sm_90 on, the second starts with the reserved bytes: an array of 128 bytes makes a section of 1,152. */
static cubin_facts read_cubin(const char *source) {
    const char *name = strrchr(source, '/') + 1;
    ts_mapped_file file;
    EXPECT_OK(ts_file_map(format_text("%s/kernels/cubins/%.*s%s", getenv("TREESPEC_BUILD_DIR"),
                                      (int)(strlen(name) - strlen(".cu")), name, CUBIN_SUFFIX),
                          &file));
    const Elf64_Ehdr *header = (const void *)file.data;
    const Elf64_Shdr *sections = (const void *)((const char *)file.data + header->e_shoff);
    const char *names = (const char *)file.data + sections[header->e_shstrndx].sh_offset;
    cubin_facts facts = {0};
    for (const Elf64_Shdr *section = sections; section < sections + header->e_shnum; section++) {
        facts.kernels += starts_with(names + section->sh_name, ".nv.constant0.");
        if (starts_with(names + section->sh_name, ".nv.shared.") &&
            section->sh_size > RESERVED_BYTES + facts.most_static_bytes) {
            facts.most_static_bytes = section->sh_size - RESERVED_BYTES;
        }
    }
    ts_file_unmap(&file);
    return facts;
}

static void every_kernel_fits(void **state) {
    (void)state;
    size_t most_static = 0;
    size_t most_in_all = 0;
    for (const ts_cuda_kernel *kernel = ts_cuda_kernels(); kernel != NULL; kernel = kernel->next) {
        name_case("%s", kernel->source);
        cubin_facts facts = read_cubin(kernel->source);
        int listed = 0;
        for (const ts_cuda_kernel *other = ts_cuda_kernels(); other != NULL; other = other->next) {
            listed += strcmp(other->source, kernel->source) == 0;
        }
        EXPECT_EQUAL(listed, facts.kernels);
        /* The most static memory of any kernel in its file bounds this one's. */
        size_t bytes = facts.most_static_bytes + kernel->dynamic_shared_bytes;
        EXPECT(bytes <= 101376, "a kernel takes up to %zu bytes", bytes);
        most_static = facts.most_static_bytes > most_static ? facts.most_static_bytes : most_static;
        most_in_all = bytes > most_in_all ? bytes : most_in_all;
    }
    print_message("most static shared memory: %zu bytes; most in all: %zu\n", most_static, most_in_all);
    EXPECT(most_static > 0 && most_in_all > most_static, "both kinds of shared memory should have been found");
}

int main(void) {
    const struct CMUnitTest tests[] = {HARNESS_TEST(every_kernel_fits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#else

int main(void) {
    print_message("skipped: this build has no CUDA kernels for sm_120\n");
    return EXIT_SKIPPED;
}

#endif
