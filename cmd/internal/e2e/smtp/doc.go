// Package smtp contains the end-to-end tests of the SMTP relay.
package smtp
