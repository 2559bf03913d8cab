kg_library(Runtime
  SOURCES
    Bundle.cpp
    BundleWriter.cpp
    Dispatch.cpp
    Invocation.cpp
    ManifestReader.cpp
    ManifestWriter.cpp
    Program.cpp
    TensorFile.cpp
    Workspace.cpp
  LINKS KGSupport)
