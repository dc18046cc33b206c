// Package faults contains the end-to-end tests of a server under crashes, corruption, load and resource limits.
package faults
