package config

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/alecthomas/kong"
)

// expandPath expands ~ from $HOME, as the shell does. Kong uses the user database, which differs in containers and under
// sudo.
func expandPath(path string) string {
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(path, "~/") {
		path = filepath.Join(home, path[2:])
	}
	return kong.ExpandPath(path)
}

// resolvePath is expandPath with a relative path resolved against dir.
func resolvePath(dir, path string) string {
	if !filepath.IsAbs(path) && !strings.HasPrefix(path, "~/") {
		path = filepath.Join(dir, path)
	}
	return expandPath(path)
}

// HomePathMapper makes flags of type path use expandPath.
var HomePathMapper = kong.NamedMapper("path", kong.MapperFunc(func(ctx *kong.DecodeContext, target reflect.Value) error {
	var path string
	if err := ctx.Scan.PopValueInto("file", &path); err != nil || path == "" {
		return err
	}
	if path != "-" {
		path = expandPath(path)
	}
	target.SetString(path)
	return nil
}))
