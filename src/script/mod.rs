//! Lua scripts: the interpreter, its libraries and its sandbox.
