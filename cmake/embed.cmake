# Writes OUTPUT, a C++ file that defines shapejit::templates::FUNCTION() to return the FILES, each
# named by its path from ROOT.
set(arrays "")
set(entries "")
set(index 0)
foreach(file IN LISTS FILES)
  cmake_path(RELATIVE_PATH file BASE_DIRECTORY ${ROOT} OUTPUT_VARIABLE name)
  file(SIZE ${file} size)
  file(READ ${file} hex HEX)
  string(REGEX REPLACE "(..)" "'\\\\x\\1'," bytes "${hex}")
  string(APPEND arrays "alignas(16) const char kFile${index}[] = {${bytes} 0};\n")
  string(APPEND entries "{\"${name}\", {kFile${index}, ${size}}},")
  math(EXPR index "${index} + 1")
endforeach()

file(WRITE ${OUTPUT} "#include \"templates/embedded.hpp\"
namespace shapejit::templates {
namespace {
${arrays}constexpr EmbeddedFile kFiles[] = {${entries}};
}
std::span<const EmbeddedFile> ${FUNCTION}() { return kFiles; }
}
")
