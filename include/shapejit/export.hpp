#pragma once

/// Marks what the shared library exports; everything else in it is hidden.
#define SHAPEJIT_API __attribute__((visibility("default")))

/// Marks a C++ type whose size has changed. It is part of every symbol that names the type, so a
/// program that was not recompiled fails to link, where it would have corrupted memory.
#define SHAPEJIT_LAYOUT(number) __attribute__((abi_tag("layout" #number)))
