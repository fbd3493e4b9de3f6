#!/bin/sh
# Copies its input after $1 seconds, or after ten times that when it runs below the folder $2.
# It sleeps, so that six workers on one machine behave as they would on six.
case $(pwd -P) in
"$2"/*) for _ in 1 2 3 4 5 6 7 8 9; do sleep "$1"; done ;;
esac
sleep "$1"
exec cat
