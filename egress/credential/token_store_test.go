package credential

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"testing"
)

func TestRotatedTokenIsNotUsedUntilStored(t *testing.T) {
	var received []string
	var path string
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		received = append(received, r.FormValue("refresh_token"))
		if len(received) == 1 {
			// A directory at the key file's path makes the write fail.
			if err := os.Mkdir(path, 0o700); err != nil {
				t.Error(err)
			}
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"access_token":"access","refresh_token":"rotated-%d"}`, len(received))
	}))
	defer endpoint.Close()
	o := &OAuth2{TokenURL: endpoint.URL, Client: endpoint.Client(), KeyDirectory: t.TempDir(), RefreshToken: func() (string, error) { return "configured", nil }}
	path = string(newTokenFile(o.KeyDirectory, o.TokenURL, "", "configured"))
	for range 2 {
		if token, err := o.Token(t.Context()); token != "" || !errors.Is(err, ErrTokenStorage) {
			t.Fatalf("token is %q and error is %v, expected ErrTokenStorage", token, err)
		}
	}
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	if _, err := o.Token(t.Context()); err != nil || !slices.Equal(received, []string{"configured", "rotated-1"}) {
		t.Errorf("error is %v, and the endpoint received %q", err, received)
	}
}
