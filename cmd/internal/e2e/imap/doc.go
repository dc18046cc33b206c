// Package imap contains the end-to-end tests of the IMAP proxy, bounces and mailbox authentication.
package imap
