/*===- kernelgen.h - Launching a bundle on a GPU -----------------*- C -*-===*\
|*
|* The API of libkernelgen_rt. Device memory and streams are the caller's. The
|* library never prints or exits. Any thread may call any function, and threads
|* may share a bundle. The thread's current device is left as it was.
|*
\*===----------------------------------------------------------------------===*/

#ifndef KERNELGEN_KERNELGEN_H
#define KERNELGEN_KERNELGEN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using, readability-identifier-naming) */

typedef enum KgStatus {
  KG_OK = 0,
  /* The call or the bundle is wrong, and nothing was launched. */
  KG_BAD_INPUT = 2,
  /* The driver is missing, or one of its calls failed. */
  KG_FAILED = 3
} KgStatus;

typedef enum KgApi { KG_HIP = 1, KG_CUDA = 2 } KgApi;

typedef enum KgType {
  KG_BF16 = 1,
  KG_FP16 = 2,
  KG_F32 = 3,
  KG_I8 = 4,
  KG_U8 = 5,
  KG_I32 = 6,
  KG_I64 = 7,
  /* OCP's fp8, on every GPU. */
  KG_F8E4M3 = 8,
  /* gfx942's own fp8, for bundles that were built to take it. */
  KG_F8E4M3FNUZ = 9
} KgType;

typedef struct KgTensor {
  /* As the bundle's manifest has it: "x", "topk_ids", "out". */
  const char *name;
  /* A device pointer. It may be null if the tensor has no elements. */
  void *data;
  /* A KgType. */
  int32_t type;
  int32_t rank;
  const int64_t *shape;
  /* In elements; or null for row-major and contiguous. */
  const int64_t *strides;
  /* Null, or the tag that kgPack gave a packed tensor. */
  const char *layout;
} KgTensor;

typedef struct KgScalar {
  /* As the bundle's manifest has it: "scale". */
  const char *name;
  float value;
} KgScalar;

/* A bundle's kernels, loaded on one GPU. */
typedef struct KgBundle KgBundle;

/* NOLINTEND(modernize-use-using, readability-identifier-naming) */

/* Checks the bundle's hashes, and loads all its kernels for the GPU that `api`,
 * a KgApi, numbers `device`. On failure `*bundle` is null. */
KgStatus kgOpen(const char *folder, int32_t api, int32_t device,
                KgBundle **bundle);

/* No launch, and no graph that holds one, may still be in use. Null is fine. */
void kgClose(KgBundle *bundle);

/* The workspace for a call with these tensors, and for any with smaller sizes
 * or other strides or layouts. Their `data` may be null. */
KgStatus kgWorkspaceSize(const KgBundle *bundle, const KgTensor *tensors,
                         size_t count, size_t *bytes);

/* Checks the call, then queues its kernels on `stream`, a hipStream_t or a
 * cudaStream_t. Tensors come in any order; leave an optional one out to go
 * without it. The workspace is aligned to 256 bytes, needs no contents, and
 * serves one call at a time.
 *
 * Unless it fails, it does not allocate, lock, compile or synchronise, so even
 * the first call can be captured in a graph. */
KgStatus kgLaunch(const KgBundle *bundle, const KgTensor *tensors, size_t count,
                  void *workspace, size_t workspaceBytes, void *stream);

/* As kgLaunch, but with those scalars in place of the bundle's defaults. */
KgStatus kgLaunchWithScalars(const KgBundle *bundle, const KgTensor *tensors,
                             size_t count, const KgScalar *scalars,
                             size_t scalarCount, void *workspace,
                             size_t workspaceBytes, void *stream);

/* The bytes of the tensor `name` when packed, or 0 if this bundle does not pack
 * it on this GPU. */
KgStatus kgPackedSize(const KgBundle *bundle, const char *name, size_t *bytes);

/* Queues on `stream` a kernel that packs `plain` into `memory`, which is
 * aligned to 16 bytes. `*packed` becomes what to pass in its place: the same
 * name, type and shape, with a `layout` that lives until kgClose. A call packs
 * all of the tensors that the bundle packs, or none. */
KgStatus kgPack(const KgBundle *bundle, const KgTensor *plain, void *memory,
                size_t bytes, void *stream, KgTensor *packed);

/* The message of this thread's latest failure, valid until its next. */
const char *kgLastError(void);

#ifdef __cplusplus
}
#endif

#endif /* KERNELGEN_KERNELGEN_H */
