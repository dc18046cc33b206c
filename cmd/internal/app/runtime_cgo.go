//go:build cgo

package app

const gcPercent = 100
