package testenv

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// ReadTextFile returns the content of the file at path.
func ReadTextFile(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	RequireNoError(t, err)
	return string(data)
}

// RequireNoError ends the test if err is not nil.
func RequireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WaitUntil polls until condition is true. The timeout detects a hung test, not a slow one.
func WaitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(60 * time.Second); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting until " + description)
		}
	}
}

// AssertContains asserts that text contains each of expectedTexts.
func AssertContains(t testing.TB, text string, expectedTexts ...string) {
	t.Helper()
	for _, expected := range expectedTexts {
		if !strings.Contains(text, expected) {
			t.Errorf("%q is not in:\n%s", expected, text)
		}
	}
}

// WriteTempFile writes content to a file in a new temporary directory, and returns its path.
func WriteTempFile(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	RequireNoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// DecodeJSONLines decodes one value from each line.
func DecodeJSONLines[T any](t testing.TB, text string) (values []T) {
	t.Helper()
	for line := range strings.Lines(text) {
		var v T
		if err := json.Unmarshal([]byte(line), &v); err != nil {
			t.Fatalf("%v in %q", err, line)
		}
		values = append(values, v)
	}
	return values
}
