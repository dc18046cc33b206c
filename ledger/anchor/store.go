package anchor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/outseal/outseal/ledger/durable"
)

// Store is a directory or a bucket. Nothing in it is ever replaced or removed.
type Store interface {
	// Name returns the store's location in the format that OpenStore accepts.
	Name() string
	putObject(ctx context.Context, name string, data io.ReadSeeker, size int64) error
	// listObjects returns the child prefixes of keyPrefix and every version of its objects, by name and then oldest first.
	listObjects(ctx context.Context, keyPrefix string) ([]objectVersion, error)
	openObject(ctx context.Context, o objectVersion) (io.ReadCloser, error)
}

// objectVersion is one version of an object, or a key prefix if name ends in a slash.
type objectVersion struct{ name, version string }

// OpenStore parses storeURL: a directory, or s3://BUCKET/PREFIX. It does no I/O. S3 objects are locked for retention.
func OpenStore(storeURL string, retention time.Duration) (Store, error) {
	storeURL = strings.TrimSpace(storeURL)
	switch scheme, _, isURL := strings.Cut(storeURL, "://"); {
	case isURL && strings.EqualFold(scheme, "s3"):
		return openBucketStore(storeURL, retention)
	case isURL || storeURL == "":
		return nil, errors.New("expected a directory, or s3://BUCKET/PREFIX")
	}
	path, err := filepath.Abs(storeURL)
	return directoryStore(path), err
}

// formatObjectName returns the name of object n, such that no prefix has more than 10,000 entries and the latest object is
// found in three listings.
func formatObjectName(keyPrefix string, n uint64) string {
	return fmt.Sprintf("%s%04d/%04d/%04d", keyPrefix, n/1e8, n/1e4%1e4, n%1e4)
}

// parseObjectNumber is the inverse of formatObjectName.
func parseObjectNumber(keyPrefix string, o objectVersion) (uint64, bool) {
	n, err := strconv.ParseUint(strings.ReplaceAll(strings.TrimPrefix(o.name, keyPrefix), "/", ""), 10, 64)
	return n, err == nil && formatObjectName(keyPrefix, n) == o.name
}

// errStopIteration ends a walk or scan early.
var errStopIteration = errors.New("stop iteration")

// walkObjects visits the numbered objects under keyPrefix, one listing at a time, until visit returns errStopIteration.
func walkObjects(ctx context.Context, s Store, keyPrefix string, newestFirst bool, visit func([]objectVersion) error) error {
	if err := walkPrefix(ctx, s, keyPrefix, keyPrefix, newestFirst, visit); !errors.Is(err, errStopIteration) {
		return err
	}
	return nil
}

func walkPrefix(ctx context.Context, s Store, root, keyPrefix string, newestFirst bool, visit func([]objectVersion) error) error {
	listed, err := s.listObjects(ctx, keyPrefix)
	if err != nil {
		return err
	}
	if newestFirst {
		slices.Reverse(listed)
	}
	var objects []objectVersion
	for _, o := range listed {
		if _, ok := parseObjectNumber(root, o); ok {
			objects = append(objects, o)
		} else if strings.HasSuffix(o.name, "/") && len(o.name) <= len(root+"0000/0000/") {
			if err := walkPrefix(ctx, s, root, o.name, newestFirst, visit); err != nil {
				return err
			}
		}
	}
	if len(objects) == 0 {
		return nil
	}
	return visit(objects)
}

// findLatestVersions returns every version of the highest-numbered object, if there is one.
func findLatestVersions(ctx context.Context, s Store, keyPrefix string) (versions []objectVersion, err error) {
	err = walkObjects(ctx, s, keyPrefix, true, func(objects []objectVersion) error {
		name := objects[0].name
		versions = slices.DeleteFunc(objects, func(o objectVersion) bool { return o.name != name })
		return errStopIteration
	})
	return versions, err
}

type directoryStore string

func (d directoryStore) Name() string { return string(d) }

func (d directoryStore) putObject(_ context.Context, name string, data io.ReadSeeker, _ int64) error {
	path := filepath.Join(string(d), name)
	if err := durable.MkdirAll(filepath.Dir(path)); err != nil {
		return err
	}
	return durable.Create(path, 0o440, func(w io.Writer) error {
		_, err := io.Copy(w, data)
		return err
	})
}

func (d directoryStore) listObjects(_ context.Context, keyPrefix string) (objects []objectVersion, err error) {
	entries, err := os.ReadDir(filepath.Join(string(d), keyPrefix))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		o := objectVersion{name: keyPrefix + entry.Name()}
		if entry.IsDir() {
			o.name += "/"
		}
		objects = append(objects, o)
	}
	return objects, err
}

func (d directoryStore) openObject(_ context.Context, o objectVersion) (io.ReadCloser, error) {
	return os.Open(filepath.Join(string(d), o.name))
}
