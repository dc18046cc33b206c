// Package http contains the end-to-end tests of the HTTP proxy and mail APIs.
package http
