kg_library(Runtime
  SOURCES
    Bundle.cpp
    BundleWriter.cpp
    ManifestReader.cpp
    ManifestWriter.cpp
    TensorFile.cpp
  LINKS KGSupport)
