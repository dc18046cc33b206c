package store

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"
)

// The migrations table records only names, so a database would never receive an edit to a released migration.
func TestReleasedMigrationIsUnchanged(t *testing.T) {
	sql, err := schemaFS.ReadFile("schema/001.sql")
	if digest := fmt.Sprintf("%x", sha256.Sum256(sql)); err != nil || digest != "5bad16c475c387b456b815fb9fcde287e580027898b7bb8ccf4220586d46efc0" {
		t.Errorf("schema/001.sql has SHA-256 %s (error %v); add a new migration instead", digest, err)
	}
}

func TestOpenOmitsPasswordFromURLError(t *testing.T) {
	_, err := Open(t.Context(), "postgres://user:example-password@127.0.0.1:port/db", nil)
	if err == nil || strings.Contains(err.Error(), "example-password") {
		t.Errorf("error = %v, expected one without the password", err)
	}
}
