# Writes the descriptor set INPUT as the C source OUTPUT.
file(READ ${INPUT} digits HEX)
string(REGEX REPLACE "(..)" "0x\\1," bytes "${digits}")
file(WRITE ${OUTPUT} "#include \"proto/descriptors.h\"
const unsigned char TS_DESCRIPTOR_SET[] = {${bytes}};
const size_t TS_DESCRIPTOR_SET_BYTES = sizeof TS_DESCRIPTOR_SET;
")
