package config_test

import (
	"reflect"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/outseal/outseal/cmd/internal/config"
	"github.com/outseal/outseal/ledger/golden"
)

func TestConfigKeysMatchGolden(t *testing.T) {
	t.Parallel()
	golden.CheckLines(t, "testdata/config_keys.txt", listYAMLKeys("", reflect.TypeFor[config.Config]()))
}

func listYAMLKeys(prefix string, valueType reflect.Type) (keys []string) {
	switch valueType.Kind() {
	case reflect.Pointer, reflect.Slice:
		return listYAMLKeys(prefix, valueType.Elem())
	case reflect.Struct:
		for field := range valueType.Fields() {
			switch name, options, _ := strings.Cut(field.Tag.Get("yaml"), ","); {
			case options == "inline":
				keys = append(keys, listYAMLKeys(prefix, field.Type)...)
			case name != "" && name != "-":
				keys = append(append(keys, prefix+name), listYAMLKeys(prefix+name+".", field.Type)...)
			}
		}
	}
	return keys
}

func TestServeFlagsHaveConfigKeyAndEnvVariable(t *testing.T) {
	keys := map[string]bool{"config": true, "help": true}
	for _, field := range reflect.VisibleFields(reflect.TypeFor[config.Config]()) {
		keys[field.Tag.Get("yaml")] = true
	}
	for _, flag := range kong.Must(new(config.Config), kong.DefaultEnvars(config.EnvPrefix)).Model.Flags {
		key := strings.ReplaceAll(flag.Name, "-", "_")
		if !keys[key] || flag.Name != "help" && flag.Envs[0] != "OUTSEAL_"+strings.ToUpper(key) {
			t.Errorf("--%s has the variables %v, and a key: %t", flag.Name, flag.Envs, keys[key])
		}
	}
}
