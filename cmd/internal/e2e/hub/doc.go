// Package hub contains the end-to-end tests of a hub with its sidecars.
package hub
