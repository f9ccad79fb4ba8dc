#!/bin/sh
# Runs Debian's llama-server on the loader and libraries that it was built for, from any directory.
self=$0
[ -L "$self" ] && self=$(readlink -f "$self")
case $self in
*/*) here=${self%/*} ;;
*) here=. ;;
esac

# lib/llama-server is a link to the loader, so that the process has this name. The loader expands
# $ORIGIN itself, after splitting at colons.
# shellcheck disable=SC2016
exec "$here/lib/llama-server" --library-path '$ORIGIN/../lib' --preload own-modules.so \
	"$here/bin/llama-server" "$@"
