# Writes OUTPUT, the definitions for src/runtime/build_identity.hpp. The fingerprint covers the
# content of the FILES and not where they are, so every build of one source tree shares a cache.
set(hashes "")
foreach(file IN LISTS FILES)
  file(SHA256 ${file} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA256 fingerprint "${hashes}")
string(SUBSTRING ${fingerprint} 0 32 fingerprint)

file(WRITE ${OUTPUT} "#include \"src/runtime/build_identity.hpp\"
constinit const std::string_view shapejit::kVersion = \"${VERSION}\";
constinit const std::string_view shapejit::kGeneratorFingerprint = \"${fingerprint}\";
")
