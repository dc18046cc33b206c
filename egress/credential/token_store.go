package credential

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/outseal/outseal/ledger/durable"
)

// tokenFile is the key file that holds the latest rotation of one configured
// refresh token. Its name is a digest of that token, so a changed configuration
// never reads the rotation of an earlier one.
type tokenFile string

func newTokenFile(directory, tokenURL, clientID, configuredToken string) tokenFile {
	digest := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", tokenURL, clientID, configuredToken))
	return tokenFile(filepath.Join(directory, fmt.Sprintf("oauth2-%x", digest[:16])))
}

// lock serializes refreshes across accounts and processes, because a provider
// may revoke the grant when a refresh token is used twice.
func (f tokenFile) lock() (unlock func(), err error) {
	directory, name := filepath.Split(string(f))
	if err := durable.MkdirAll(directory); err != nil {
		return nil, err
	}
	// Backups skip names that start with a dot.
	file, err := os.OpenFile(filepath.Join(directory, "."+name+".lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() { file.Close() }, nil
}

// read returns "" if the token has not been rotated.
func (f tokenFile) read() (string, error) {
	token, err := os.ReadFile(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(token), err
}

func (f tokenFile) write(token string) error {
	return durable.WriteFile(string(f), []byte(token), 0o600)
}
