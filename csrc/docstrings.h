// What help() shows for the library's functions.
#ifndef SAMPLER_CSRC_DOCSTRINGS_H
#define SAMPLER_CSRC_DOCSTRINGS_H

#include "signatures.h"

// The text before "--" is the signature that `inspect` reads. The memory is never freed.
const char *make_docstring(const Signature *signature);

#endif
