//===- TensorFileTest.cpp - Tests of safetensors files --------------------===//

#include "kernelgen/Runtime/TensorFile.h"

#include "Helpers/Helpers.h"

using namespace kernelgen;
using testing::ElementsAre;

namespace {

constexpr const char *sampleHeader =
    R"({"__metadata__":{"format":"pt"},)"
    R"("a":{"dtype":"BF16","shape":[1,2],"data_offsets":[0,4]},)"
    R"("b":{"dtype":"U8","shape":[],"data_offsets":[4,5]},)"
    R"("none":{"dtype":"F32","shape":[0,3],"data_offsets":[5,5]}})";

std::string fileWith(const std::string &header,
                     const std::string &data = "aaaab") {
  uint64_t length = header.size();
  return std::string(asText(std::as_bytes(std::span(&length, 1)))) + header +
         data;
}

class Safetensors : public testing::Test {
protected:
  TensorFile read(std::string_view bytes) const {
    return TensorFile(scratch.write("t", bytes));
  }

  void readWith(std::string_view from, std::string_view to) const {
    read(fileWith(replaced(sampleHeader, from, to)));
  }

  Scratch scratch;
};

TEST_F(Safetensors, ReadsMatricesScalarsAndEmptyTensors) {
  TensorFile file = read(fileWith(sampleHeader));
  EXPECT_EQ(file.tensors().size(), 3U);
  EXPECT_EQ(file.at("a").dtype, storedName(DataType::BF16));
  EXPECT_THAT(file.at("a").shape, ElementsAre(1, 2));
  EXPECT_EQ(asText(file.at("b").data), "b");
  EXPECT_TRUE(file.at("none").data.empty());
  EXPECT_REFUSED(file.at("c"), "no tensor 'c'", "a, b, none");
}

TEST_F(Safetensors, CanBeWrittenOverItsOwnSource) {
  TensorFile before = read(fileWith(sampleHeader));
  StoredTensors tensors = before.tensors();
  tensors["wide"] = {"I64", {1}, asBytes("12345678")};
  writeTensorFile(scratch / "t", tensors);
  TensorFile after(scratch / "t");
  for (const auto &[name, tensor] : tensors) {
    EXPECT_EQ(after.at(name).shape, tensor.shape);
    EXPECT_EQ(asText(after.at(name).data), asText(tensor.data));
  }
  EXPECT_EQ(reinterpret_cast<uintptr_t>(after.at("wide").data.data()) % 8, 0U);
}

TEST_F(Safetensors, RefusesEveryTruncation) {
  std::string whole = fileWith(sampleHeader);
  for (size_t length = 0; length < whole.size(); ++length)
    EXPECT_REFUSED(read(whole.substr(0, length)), (scratch / "t").string());
}

TEST_F(Safetensors, RefusesAHeaderThatLies) {
  EXPECT_REFUSED(readWith("BF16", "F17"), "a.dtype", "F17");
  EXPECT_REFUSED(readWith("[1,2]", "[1,3]"), "a.data_offsets", "6 bytes apart");
  EXPECT_REFUSED(readWith("[1,2]", "[-1,-2]"), "a.shape[0] is -1");
  EXPECT_REFUSED(readWith("[1,2]", "[4294967296,4294967296]"), "a.shape",
                 "2^63");
  EXPECT_REFUSED(readWith("[0,4]", "[4,0]"), "a.data_offsets");
  EXPECT_REFUSED(readWith("[0,4]", "[0]"), "two offsets");
  EXPECT_REFUSED(readWith("[4,5]", "[3,4]"), "'b' starts at 3");
  EXPECT_REFUSED(readWith("[4,5]", "[5,6]"), "cut short");
  EXPECT_REFUSED(readWith(R"("b")", R"("a")"), "twice");
  EXPECT_REFUSED(readWith(R"("pt")", std::string(100000, '[')),
                 "nested too deeply");
  EXPECT_REFUSED(read(fileWith(sampleHeader, "aaaabcc")), "2 bytes follow");
  EXPECT_REFUSED(read("PK\x03\x04 a torch checkpoint"),
                 "not a safetensors file");
}

} // namespace
