//go:build !cgo

package app

// Without cgo, Pebble's cache is on the Go heap, where the default GC target would double its cost.
const gcPercent = 50
