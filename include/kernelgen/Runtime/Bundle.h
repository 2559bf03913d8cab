//===- Bundle.h - A folder of kernels and their manifest --------*- C++ -*-===//

#ifndef KERNELGEN_RUNTIME_BUNDLE_H
#define KERNELGEN_RUNTIME_BUNDLE_H

#include "kernelgen/Runtime/Device.h"
#include "kernelgen/Runtime/Manifest.h"

#include <filesystem>
#include <map>
#include <span>
#include <string>

namespace kernelgen {

/// The bytes of each file, by its path in the bundle: FOLDER/FILE.
using BundleFiles = std::map<std::string, std::string>;

/// Compares target ids. Code runs where its features are set alike; one that it
/// omits may be either.
bool runsOn(std::string_view code, std::string_view device);

/// Reads a bundle's manifest, and none of its other files.
Manifest readManifest(const std::filesystem::path &folder);

/// A bundle in memory. Every code object has the hash that the manifest gives.
class Bundle {
public:
  static Bundle open(const std::filesystem::path &folder);

  const Manifest &manifest() const { return contents; }

  /// The target that a processor or target id names. An empty name picks the
  /// only target.
  const TargetSpec &target(std::string_view name) const;

  std::span<const std::byte> codeObject(const KernelSpec &kernel) const;
  KernelImage image(const KernelSpec &kernel) const;

private:
  Manifest contents;
  BundleFiles codeObjects;
};

/// Refuses a `folder` that `writeBundle` would refuse whatever the bundle: one
/// that is not missing, empty or a bundle, or that cannot be written.
void checkBundleDestination(const std::filesystem::path &folder);

/// Writes the whole bundle or changes nothing. `files` holds each kernel's file
/// and cubin, and any listings; the manifest's hashes are filled in here. An
/// earlier bundle is replaced, and every file that is not its own stays.
void writeBundle(Manifest manifest, const BundleFiles &files,
                 const std::filesystem::path &folder);

} // namespace kernelgen

#endif // KERNELGEN_RUNTIME_BUNDLE_H
