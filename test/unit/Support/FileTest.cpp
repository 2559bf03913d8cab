//===- FileTest.cpp - Tests of files and JSON -----------------------------===//

#include "Helpers/Helpers.h"
#include "kernelgen/Support/Hash.h"
#include "kernelgen/Support/Json.h"

using namespace kernelgen;
using testing::ElementsAre;
using testing::Pair;

namespace {

JsonField parse(std::string_view text) {
  return JsonField::parse(text, "a.json");
}

TEST(File, ReadingNamesTheFileAndTheCause) {
  Scratch scratch;
  EXPECT_EQ(readFile(scratch.write("a", "12345"), 5), "12345");
  EXPECT_REFUSED(readFile(scratch / "a", 4), "/a'", "at most 4 bytes");
  EXPECT_REFUSED(readFile(scratch / "b", 4), "/b'", "No such file");
  EXPECT_REFUSED(readFile(scratch.path(), 4), "Is a directory");
  EXPECT_REFUSED(readFile("/dev/zero", 1 << 20), "too large");
  EXPECT_REFUSED(MappedFile("/dev/zero"), "not a regular file");
}

TEST(File, AFailedWriteLeavesNothing) {
  Scratch scratch;
  scratch.write("folder/kept", "1");
  auto before = snapshot(scratch.path());
  EXPECT_REFUSED(writeFile(scratch / "folder", "2"), "cannot write");
  EXPECT_REFUSED(writeFile(scratch / "none/a", "2"), "No such file");
  EXPECT_REFUSED(checkFileDestination(scratch / "folder"), "must name a file");
  EXPECT_REFUSED(checkFileDestination(scratch / "none/a"), "No such file");
  EXPECT_EQ(snapshot(scratch.path()), before);
}

TEST(File, WritingGoesThroughALink) {
  Scratch scratch;
  std::filesystem::create_symlink(scratch.write("real", "old"),
                                  scratch / "link");
  writeFile(scratch / "link", "new");
  EXPECT_THAT(snapshot(scratch.path()),
              ElementsAre(Pair("link", "new"), Pair("real", "new")));
}

TEST(File, ReplacingKeepsTheMode) {
  namespace fs = std::filesystem;
  Scratch scratch;
  fs::create_symlink(scratch.write("real", "old"), scratch / "link");
  for (fs::perms mode : {fs::perms(0600), fs::perms(0666), fs::perms(0750)}) {
    fs::permissions(scratch / "real", mode);
    for (const char *name : {"real", "link"}) {
      writeFile(scratch / name, "new");
      EXPECT_EQ(fs::status(scratch / "real").permissions(), mode);
    }
  }
}

TEST(Hash, MatchesTheStandardsExample) {
  EXPECT_EQ(sha256("abc"),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST(Json, ErrorsNameTheField) {
  JsonField root =
      parse(R"({"a": {"b": [1, "x", 1.5, 9223372036854775808]}, "c": null})");
  std::vector<JsonField> b = root["a"]["b"].elements(4);
  EXPECT_EQ(b[0].asInteger(), 1);
  EXPECT_FALSE(root.find("c"));
  EXPECT_REFUSED(b[0].asInteger(2, 5), "a.json: a.b[0] is 1", "from 2 to 5");
  EXPECT_REFUSED(b[1].asInteger(), R"(a.b[1] is "x")", "integer");
  EXPECT_REFUSED(b[2].asInteger(), "1.5");
  EXPECT_REFUSED(b[3].asInteger(), "9223372036854775808");
  EXPECT_REFUSED(root["a"]["z"], "a.z is missing");
  EXPECT_REFUSED(root["a"]["b"].elements(3), "at most 3");
  EXPECT_REFUSED(parse("[]")["a"], "the top level", "an object");
}

TEST(Json, RefusesBrokenText) {
  EXPECT_REFUSED(parse(""), "a.json is not valid JSON");
  EXPECT_REFUSED(parse("{\n\"a\": 1,\n}"), "line 3");
  EXPECT_REFUSED(parse(R"({"a": 1, "a": 2})"), "'a' appears twice");
  EXPECT_REFUSED(parse("\xff\xfe{"), "UTF-8");
  EXPECT_REFUSED(parse("1e999"), "1e999");
  EXPECT_REFUSED(parse(std::string(100000, '[') + std::string(100000, ']')),
                 "at most 64 levels");
}

} // namespace
