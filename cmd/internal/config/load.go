package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/outseal/outseal/policy/strictyaml"
)

// Path is a file path. In the config file it is relative to that file. ListSecrets treats the file as a secret unless the
// field has the tag `secret:"false"`.
type Path string

// Error is a configuration error, as opposed to a runtime failure.
type Error struct{ error }

func (e Error) Unwrap() error { return e.error }

// settingSources records where the settings came from, for error messages.
type settingSources struct {
	fileContent []byte
	// overrides maps a key to the flag or variable that set it.
	overrides map[string]string
}

// EnvPrefix starts the name of every flag's variable.
const EnvPrefix = "OUTSEAL"

// Default returns a Config with the default value of every setting.
func Default() *Config {
	c := new(Config)
	if err := kong.ApplyDefaults(c, HomePathMapper); err != nil {
		panic(err) // The tags are constants.
	}
	return c
}

// Load reads the config file, if any, into the settings that no flag or environment variable has set.
func (c *Config) Load(parsed *kong.Context) error {
	c.sources.overrides = findOverrides(parsed)
	file := string(c.File)
	if file == "" {
		return nil
	}
	var err error
	if c.sources.fileContent, err = os.ReadFile(file); err != nil {
		return Error{fmt.Errorf("--config: %w", err)}
	}
	// Decoding the file overwrites the flags, so explicitly set flags are restored afterwards.
	for _, flag := range parsed.Flags() {
		if c.sources.overrides[getConfigKey(flag)] != "" {
			value := reflect.New(flag.Target.Type()).Elem()
			value.Set(flag.Target)
			flag.Target.SetZero()
			defer flag.Target.Set(value)
		}
	}
	if err := strictyaml.Decode(file, c.sources.fileContent, c); err != nil {
		return Error{err}
	}
	resolveRelativePaths(reflect.ValueOf(c).Elem(), filepath.Dir(file))
	c.resolveLocations(filepath.Dir(file))
	return nil
}

// Load returns the settings for a command that is not the server.
func (l Location) Load(parsed *kong.Context) (*Config, error) {
	c := Default()
	c.Location = l
	err := c.Load(parsed)
	if c.sources.overrides["data"] != "" {
		c.Data = l.Data
	}
	return c, err
}

func getConfigKey(flag *kong.Flag) string { return strings.ReplaceAll(flag.Name, "-", "_") }

func findOverrides(parsed *kong.Context) map[string]string {
	overrides := map[string]string{}
	for _, flag := range parsed.Flags() {
		for _, name := range flag.Envs {
			if os.Getenv(name) != "" {
				overrides[getConfigKey(flag)] = name
			}
		}
	}
	for _, step := range parsed.Path {
		if step.Flag != nil {
			overrides[getConfigKey(step.Flag)] = "--" + step.Flag.Name
		}
	}
	return overrides
}

// resolveRelativePaths makes every relative Path within v relative to dir.
func resolveRelativePaths(v reflect.Value, dir string) {
	switch v.Kind() {
	case reflect.String:
		if path := v.String(); v.Type() == reflect.TypeFor[Path]() && path != "" && v.CanSet() {
			v.SetString(resolvePath(dir, path))
		}
	case reflect.Pointer:
		resolveRelativePaths(v.Elem(), dir)
	case reflect.Struct:
		for _, field := range v.Fields() {
			resolveRelativePaths(field, dir)
		}
	case reflect.Slice:
		for i := range v.Len() {
			resolveRelativePaths(v.Index(i), dir)
		}
	default:
	}
}

// WrapSettingError prefixes err with the source of the setting key: its flag, its variable, or its file and line. It returns
// nil if err is nil.
func (c *Config) WrapSettingError(key string, err error) error {
	name := c.sources.overrides[key]
	switch {
	case err == nil:
		return nil
	case name == "" && c.File != "":
		return Error{strictyaml.NewKeyError(string(c.File), c.sources.fileContent, key, err)}
	case name == "":
		name = "--" + strings.ReplaceAll(key, "_", "-")
	}
	return Error{fmt.Errorf("%s: %w", name, err)}
}

// checkOneOf also lowercases and trims value.
func (c *Config) checkOneOf(key string, value *string, allowed ...string) error {
	*value = strings.ToLower(strings.TrimSpace(*value))
	if slices.Contains(allowed, *value) {
		return nil
	}
	return c.WrapSettingError(key, fmt.Errorf("%q is not %s", *value, strings.Join(allowed, " or ")))
}

func (c *Config) checkPositive(key string, value int) error {
	if value > 0 {
		return nil
	}
	return c.WrapSettingError(key, fmt.Errorf("%d is not a positive number", value))
}

func (c *Config) checkBothOrNeither(key string, value Path, otherKey string, other Path) error {
	switch {
	case value != "" && other == "":
		return c.WrapSettingError(key, fmt.Errorf("%s is needed too", otherKey))
	case value == "" && other != "":
		return c.WrapSettingError(otherKey, fmt.Errorf("%s is needed too", key))
	}
	return nil
}
