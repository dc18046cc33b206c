package main

import (
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// newDelayedFS returns the OS file system, with delay added to each sync.
func newDelayedFS(delay time.Duration) vfs.FS {
	if delay == 0 {
		return vfs.Default
	}
	return slowFS{vfs.Default, delay}
}

type slowFS struct {
	vfs.FS
	delay time.Duration
}

func (fs slowFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return fs.wrapFile(fs.FS.Create(name, category))
}

func (fs slowFS) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return fs.wrapFile(fs.FS.ReuseForWrite(old, name, category))
}

func (fs slowFS) OpenReadWrite(name string, category vfs.DiskWriteCategory, opts ...vfs.OpenOption) (vfs.File, error) {
	return fs.wrapFile(fs.FS.OpenReadWrite(name, category, opts...))
}

func (fs slowFS) OpenDir(name string) (vfs.File, error) { return fs.wrapFile(fs.FS.OpenDir(name)) }

func (fs slowFS) wrapFile(file vfs.File, err error) (vfs.File, error) {
	if err != nil {
		return nil, err
	}
	return slowFile{file, fs.delay}, nil
}

type slowFile struct {
	vfs.File
	delay time.Duration
}

func (f slowFile) Sync() error {
	time.Sleep(f.delay)
	return f.File.Sync()
}

func (f slowFile) SyncData() error {
	time.Sleep(f.delay)
	return f.File.SyncData()
}
