// Package approval contains the end-to-end tests of the approval API, pauses, trust and notifications.
package approval
