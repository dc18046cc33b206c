// Package golden compares transmitted and stored formats with golden files in
// tests. It accepts additions to a format and reports removals and renames.
// `go test -add-golden` adds missing entries and never overwrites one.
package golden

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"
)

var addGoldenFlag = flag.Bool("add-golden", false, "add missing entries to golden files")

// CheckJSON requires one entry in the txtar file at path for each name in types,
// and the reverse. Each entry must decode into its type and encode again with
// all of its keys and values.
func CheckJSON(t *testing.T, path string, types map[string]reflect.Type) {
	t.Helper()
	archive, err := txtar.ParseFile(path)
	if *addGoldenFlag && errors.Is(err, fs.ErrNotExist) {
		archive = new(txtar.Archive)
	} else if err != nil {
		t.Fatal(err)
	}
	missing := maps.Clone(types)
	for _, entry := range archive.Files {
		delete(missing, entry.Name)
		if valueType, found := types[entry.Name]; !found {
			t.Errorf("%s: entry %q has no type; it was removed or renamed", path, entry.Name)
		} else if err := checkRoundTrip(entry.Data, valueType); err != nil {
			t.Errorf("%s: entry %q, type %s: %v", path, entry.Name, valueType, err)
		}
	}
	if len(missing) == 0 {
		return
	}
	names := slices.Sorted(maps.Keys(missing))
	if !*addGoldenFlag {
		t.Fatalf("%s: no entries for %q; run the test with -add-golden", path, names)
	}
	for _, name := range names {
		sample, err := json.Marshal(newSample(types[name]))
		if err == nil {
			err = checkRoundTrip(sample, types[name])
		}
		if err != nil {
			t.Fatalf("generating entry %q: %v", name, err)
		}
		archive.Files = append(archive.Files, txtar.File{Name: name, Data: sample})
	}
	writeFile(t, path, txtar.Format(archive))
}

// CheckLines requires that actual contains every line of the file at path.
func CheckLines(t *testing.T, path string, actual []string) {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil && (!*addGoldenFlag || !errors.Is(err, fs.ErrNotExist)) {
		t.Fatal(err)
	}
	var expected []string
	for line := range bytes.Lines(data) {
		expected = append(expected, string(bytes.TrimSpace(line)))
	}
	for _, line := range expected {
		if !slices.Contains(actual, line) {
			t.Errorf("%s: %q was removed or renamed", path, line)
		}
	}
	if *addGoldenFlag {
		var output []byte
		for _, line := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(expected, actual)))) {
			output = fmt.Appendln(output, line)
		}
		writeFile(t, path, output)
	}
}

func writeFile(t *testing.T, path string, data []byte) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, data, 0o644); err != nil {
		t.Fatal(err)
	}
}

func checkRoundTrip(expectedJSON []byte, valueType reflect.Type) error {
	value := reflect.New(valueType).Interface()
	if err := decodeStrict(expectedJSON, value); err != nil {
		return err
	}
	actualJSON, err := json.Marshal(value)
	if err != nil {
		return err
	}
	var expected, actual any
	if err := errors.Join(decodeStrict(expectedJSON, &expected), decodeStrict(actualJSON, &actual)); err != nil {
		return err
	}
	return checkSubset("$", expected, actual)
}

func decodeStrict(data []byte, target any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	decoder.UseNumber()
	return decoder.Decode(target)
}

// checkSubset requires equal JSON values, except that objects in actual may have more keys.
func checkSubset(path string, expected, actual any) error {
	var errs []error
	switch expected := expected.(type) {
	case map[string]any:
		if object, ok := actual.(map[string]any); ok {
			for _, key := range slices.Sorted(maps.Keys(expected)) {
				if value, found := object[key]; found {
					errs = append(errs, checkSubset(path+"."+key, expected[key], value))
				} else {
					errs = append(errs, fmt.Errorf("key %s.%s is missing", path, key))
				}
			}
			return errors.Join(errs...)
		}
	case []any:
		if array, ok := actual.([]any); ok && len(array) == len(expected) {
			for index := range expected {
				errs = append(errs, checkSubset(fmt.Sprintf("%s[%d]", path, index), expected[index], array[index]))
			}
			return errors.Join(errs...)
		}
	default:
		if expected == actual {
			return nil
		}
	}
	return fmt.Errorf("%s is %v, expected %v", path, actual, expected)
}
