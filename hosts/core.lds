/* The core library exports our own namespace. MLIR and LLVM stay hidden, so that it can share a
   process with other copies of them. */
{
  global:
    _ZN10clusterjit*;
    _ZNK10clusterjit*;
    _ZT[ISV]N10clusterjit*;
  local:
    *;
};
