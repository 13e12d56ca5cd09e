#!/bin/sh
# Prepare CUDA for a copy into another image. It runs in NVIDIA's image, where cuDNN lies in /usr/lib behind
# /etc/alternatives, so a link that is copied as it stands would lead nowhere.
#
#   toolkit [LIBRARY...]   make /usr/local/cuda whole in itself; with libraries to look for, put cuDNN into it too
#   libraries LIBRARY...   put just these into /cuda-libraries. A name without a version stands for any, and is optional
set -eu
cuda=$(readlink -f /usr/local/cuda)

# copy PATTERN DIRECTORY: each real file once, and every other name of it as a link beside it.
copy() {
  for path in $(find "$cuda/lib64/" /usr/lib /usr/include -maxdepth 2 -name "$1" ! -name '*.alt.*' ! -path '*/stubs/*' 2> /dev/null); do
    real=$(readlink -f "$path")
    [ -f "$real" ] || continue
    [ -e "$2/${real##*/}" ] || cp "$real" "$2/"
    [ -e "$2/${path##*/}" ] || ln -sf "${real##*/}" "$2/${path##*/}"
  done
}

mode=$1
shift
if [ "$mode" = toolkit ]; then
  find "$cuda" -type l -lname '/*' | while read -r link; do
    real=$(readlink -f "$link") || continue
    case $real in
      "$cuda"/*) ln -sfnr "$real" "$link" ;;
      *) [ ! -f "$real" ] || cp --remove-destination "$real" "$link" ;;
    esac
  done
  if [ $# -gt 0 ]; then
    copy 'libcudnn*.so*' "$cuda/lib64"
    copy 'cudnn*.h' "$cuda/include"
  fi
  for name in "$@"; do
    [ -e "$cuda/lib64/$name" ] || echo "warning: this CUDA image has no $name, which a package will look for" >&2
  done
else
  mkdir /cuda-libraries
  for name in "$@"; do
    # The pattern also takes the parts that a library loads later, such as libcublasLt and libcudnn_ops.
    copy "${name%%.*}*.so.*" /cuda-libraries
    case $name in
      *.so.*) [ -e "/cuda-libraries/$name" ] || { echo "This CUDA image has no $name: name another in --cuda-base." >&2; exit 1; } ;;
    esac
  done
fi
