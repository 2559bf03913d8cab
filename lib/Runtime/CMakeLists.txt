kg_library(Runtime
  SOURCES
    Bundle.cpp
    BundleWriter.cpp
    Device.cpp
    DeviceBuffer.cpp
    Dispatch.cpp
    Invocation.cpp
    ManifestReader.cpp
    ManifestWriter.cpp
    Program.cpp
    Strides.cpp
    TensorFile.cpp
    Workspace.cpp
  LINKS KGSupport)
