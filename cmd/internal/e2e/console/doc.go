// Package console contains the end-to-end tests of the console.
package console
