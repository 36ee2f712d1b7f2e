{
  global:
    CreateEpFactories;
    ReleaseEpFactory;
  local:
    *;
};
