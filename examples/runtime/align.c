/* Sorts three tokens' slots by expert, on an AMD GPU. With CUDA, only KG_HIP
 * and the memory calls change.
 *
 *   kernel-gen align --experts 4 --block 4 --arch gfx942 -o out
 *   ./align out
 */

#include <hip/hip_runtime_api.h>
#include <kernelgen/kernelgen.h>
#include <stdio.h>
#include <stdlib.h>

static void check(KgStatus status) {
  if (status != KG_OK) {
    fprintf(stderr, "%s\n", kgLastError());
    exit(status);
  }
}

static void checkHip(hipError_t error) {
  if (error != hipSuccess) {
    fprintf(stderr, "%s\n", hipGetErrorName(error));
    exit(KG_FAILED);
  }
}

static void *allocate(size_t bytes) {
  void *memory = NULL;
  if (bytes > 0)
    checkHip(hipMalloc(&memory, bytes));
  return memory;
}

int main(int argc, char **argv) {
  KgBundle *bundle;
  check(kgOpen(argc > 1 ? argv[1] : "out", KG_HIP, 0, &bundle));

  /* The manifest gives each output's shape: 21 is 3 * 2 + (4 + 1) * (4 - 1). */
  int32_t ids[3][2] = {{0, -1}, {2, 0}, {99, 2}}, sorted[21], total;
  KgTensor tensors[] = {
      {"topk_ids", allocate(sizeof ids), KG_I32, 2, (int64_t[]){3, 2}},
      {"sorted_token_ids", allocate(sizeof sorted), KG_I32, 1, (int64_t[]){21}},
      {"expert_ids", allocate(6 * sizeof(int32_t)), KG_I32, 1, (int64_t[]){6}},
      {"num_tokens_post_pad", allocate(sizeof total), KG_I32, 1,
       (int64_t[]){1}}};
  checkHip(hipMemcpyHtoD(tensors[0].data, ids, sizeof ids));

  size_t bytes;
  check(kgWorkspaceSize(bundle, tensors, 4, &bytes));
  check(kgLaunch(bundle, tensors, 4, allocate(bytes), bytes, /*stream=*/NULL));

  checkHip(hipMemcpyDtoH(sorted, tensors[1].data, sizeof sorted));
  checkHip(hipMemcpyDtoH(&total, tensors[3].data, sizeof total));
  for (int index = 0; index < total; ++index)
    printf("%d%c", sorted[index], index + 1 < total ? ' ' : '\n');
  kgClose(bundle);
  return 0;
}
