// Package evidence contains the end-to-end tests of stored data: proofs, anchors, erasure, backups and released formats.
package evidence
