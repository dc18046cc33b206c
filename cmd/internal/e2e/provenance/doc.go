// Package provenance contains the end-to-end tests of provenance: model calls, `outseal why` and `outseal run`.
package provenance
