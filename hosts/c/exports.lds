/* The functions of clusterjit.h, and nothing else. A later release that adds some lists those in a
   version of their own. */
CLUSTERJIT_1 {
  global:
    clusterjit_*;
  local:
    *;
};
