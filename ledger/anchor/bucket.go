package anchor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// bucketStore is a Store in S3 with Object Lock. A locked version cannot be deleted, but any writer can hide it behind a
// newer version or a delete marker, so every read is by version ID.
type bucketStore struct {
	client                       *minio.Client
	storeURL, bucketName, prefix string
	retention                    time.Duration
}

func openBucketStore(storeURL string, retention time.Duration) (Store, error) {
	u, err := url.Parse(storeURL)
	if err != nil || u.Host == "" || u.User != nil {
		return nil, errors.New("expected s3://BUCKET/PREFIX, with the credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	query := u.Query()
	for name := range query {
		if name != "endpoint" && name != "region" {
			return nil, fmt.Errorf("%q is not endpoint or region", name)
		}
	}
	endpoint, err := url.Parse(cmp.Or(query.Get("endpoint"), "https://s3.amazonaws.com"))
	if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" || endpoint.User != nil {
		return nil, errors.New("the endpoint is not a URL such as https://s3.example.com")
	}
	client, err := minio.New(endpoint.Host, &minio.Options{
		Secure: endpoint.Scheme == "https", Region: cmp.Or(query.Get("region"), os.Getenv("AWS_REGION")),
		Creds: credentials.NewChainCredentials([]credentials.Provider{
			&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}, &credentials.IAM{},
		}),
		// The next publication retries, and startup should not block.
		MaxRetries: 2,
	})
	if err != nil {
		return nil, err
	}
	return &bucketStore{client, storeURL, u.Host, strings.TrimPrefix(strings.Trim(u.Path, "/")+"/", "/"), retention}, nil
}

func (b *bucketStore) Name() string { return b.storeURL }

func (b *bucketStore) putObject(ctx context.Context, name string, data io.ReadSeeker, size int64) error {
	info, err := b.client.PutObject(ctx, b.bucketName, b.prefix+name, data, size, minio.PutObjectOptions{
		Mode: minio.Compliance, RetainUntilDate: time.Now().Add(b.retention), SendContentMd5: true,
	})
	if err == nil && (info.VersionID == "" || info.VersionID == "null") {
		err = errors.New("the bucket keeps no versions, so it locks nothing; create it with Object Lock")
	}
	return err
}

func (b *bucketStore) listObjects(ctx context.Context, keyPrefix string) (objects []objectVersion, err error) {
	for info := range b.client.ListObjectsIter(ctx, b.bucketName, minio.ListObjectsOptions{Prefix: b.prefix + keyPrefix, WithVersions: true}) {
		if info.Err != nil {
			return nil, info.Err
		}
		if name := strings.TrimPrefix(info.Key, b.prefix); !info.IsDeleteMarker && name != keyPrefix {
			objects = append(objects, objectVersion{name, info.VersionID})
		}
	}
	// S3 lists an object's newest version first.
	slices.Reverse(objects)
	slices.SortStableFunc(objects, func(a, b objectVersion) int { return cmp.Compare(a.name, b.name) })
	return objects, ctx.Err()
}

func (b *bucketStore) openObject(ctx context.Context, o objectVersion) (io.ReadCloser, error) {
	return b.client.GetObject(ctx, b.bucketName, b.prefix+o.name, minio.GetObjectOptions{VersionID: o.version})
}
