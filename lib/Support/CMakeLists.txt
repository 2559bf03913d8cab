kg_library(Support
  SOURCES
    DataType.cpp
    Expr.cpp
    ExprEvaluation.cpp
    ExprParser.cpp
    File.cpp
    Floats.cpp
    Hash.cpp
    Isolation.cpp
    Json.cpp
    Text.cpp
  LINKS nlohmann_json::nlohmann_json OpenSSL::Crypto Threads::Threads)
