/* Template instances of MLIR's own stay global, so that their static data is shared with the host. */
{
  global:
    mlirGet*PluginInfo;
    _ZN4mlir*;
    _ZZN4mlir*;
    _ZGVZN4mlir*;
  local:
    *;
};
