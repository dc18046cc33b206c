package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/outseal/outseal/cmd/internal/testenv"
)

const scriptWaitTimeout = time.Minute

func TestScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata/script",
		RequireExplicitExec: true,
		Setup:               setUpScript,
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"capture":   captureMatch,
			"exit-code": checkExitCode,
			"http-get":  getURL,
			"json-keys": checkJSONKeys,
			"wait-for":  waitForOutput,
		},
	})
}

// setUpScript puts the test binary on PATH as outseal.
func setUpScript(scriptEnv *testscript.Env) error {
	executable, err := os.Executable()
	if err != nil {
		return err
	}
	scriptEnv.Setenv(testenv.RunMainVariable, "1")
	scriptEnv.Setenv("HOME", scriptEnv.WorkDir)
	scriptEnv.Setenv("PATH", scriptEnv.WorkDir+string(filepath.ListSeparator)+scriptEnv.Getenv("PATH"))
	return os.Symlink(executable, filepath.Join(scriptEnv.WorkDir, "outseal"))
}

func requireArguments(script *testscript.TestScript, negated bool, args []string, minCount int) {
	if negated || len(args) < minCount {
		script.Fatalf("expected no ! and at least %d arguments, got %q", minCount, args)
	}
}

// captureMatch implements `capture VARIABLE FILE REGEXP`, which sets VARIABLE to the first submatch.
func captureMatch(script *testscript.TestScript, negated bool, args []string) {
	requireArguments(script, negated, args, 3)
	match := regexp.MustCompile("(?m)" + args[2]).FindStringSubmatch(script.ReadFile(args[1]))
	if len(match) < 2 {
		script.Fatalf("%s has no submatch for %q", args[1], args[2])
	}
	script.Setenv(args[0], match[1])
}

// checkExitCode implements `exit-code CODE PROGRAM ARG...`.
func checkExitCode(script *testscript.TestScript, negated bool, args []string) {
	requireArguments(script, negated, args, 2)
	err := script.Exec(args[1], args[2:]...)
	if fmt.Sprint(err) != "exit status "+args[0] {
		script.Fatalf("error is %v, expected exit status %s", err, args[0])
	}
}

// getURL implements `http-get URL`, which prints the response body.
func getURL(script *testscript.TestScript, negated bool, args []string) {
	requireArguments(script, negated, args, 1)
	response, err := (&http.Client{Timeout: scriptWaitTimeout}).Get(args[0])
	script.Check(err)
	defer response.Body.Close()
	_, err = io.Copy(script.Stdout(), response.Body)
	script.Check(err)
}

// checkJSONKeys implements `json-keys PATH...`. Each PATH, such as rules.name,
// must occur in the JSON values on stdout. Array indexes are omitted.
func checkJSONKeys(script *testscript.TestScript, negated bool, args []string) {
	requireArguments(script, negated, args, 1)
	var paths []string
	for line := range strings.Lines(script.ReadFile("stdout")) {
		var value any
		script.Check(json.Unmarshal([]byte(line), &value))
		paths = append(paths, listJSONPaths("", value)...)
	}
	for _, path := range args {
		if !slices.Contains(paths, path) {
			script.Fatalf("stdout has no JSON key %q", path)
		}
	}
}

func listJSONPaths(prefix string, value any) (paths []string) {
	switch value := value.(type) {
	case map[string]any:
		for key, element := range value {
			paths = append(append(paths, prefix+key), listJSONPaths(prefix+key+".", element)...)
		}
	case []any:
		for _, element := range value {
			paths = append(paths, listJSONPaths(prefix, element)...)
		}
	}
	return paths
}

// waitForOutput implements `wait-for REGEXP PROGRAM ARG...`, which repeats
// PROGRAM until it succeeds and its stdout matches REGEXP.
func waitForOutput(script *testscript.TestScript, negated bool, args []string) {
	requireArguments(script, negated, args, 2)
	pattern, deadline := regexp.MustCompile("(?m)"+args[0]), time.Now().Add(scriptWaitTimeout)
	for script.Exec(args[1], args[2:]...) != nil || !pattern.MatchString(script.ReadFile("stdout")) {
		if time.Now().After(deadline) {
			script.Fatalf("stdout did not match %q within %s", args[0], scriptWaitTimeout)
		}
		time.Sleep(100 * time.Millisecond)
	}
}
