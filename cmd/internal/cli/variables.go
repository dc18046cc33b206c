package cli

import (
	"errors"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/outseal/outseal/cmd/internal/config"
	"github.com/outseal/outseal/policy/strictyaml"
)

const variablePrefix = config.EnvPrefix + "_"

// senderVariables configure `outseal sendmail` and hold no secret, so an agent inherits them.
var senderVariables = []string{"OUTSEAL_FROM", "OUTSEAL_DOMAIN"}

// clientVariables are read directly, not through a flag.
var clientVariables = append([]string{"OUTSEAL_RUN", "OUTSEAL_URL", "OUTSEAL_TOKEN_FILE", "OUTSEAL_MODEL_KEY"}, senderVariables...)

// serverCommands have a variable for every flag.
var serverCommands = []string{"serve", "doctor", "hub serve"}

// clientFlags lists the flags of other commands that have a variable, apart from --data, --config and --database.
// Each but --token is a server setting with the same meaning.
var clientFlags = map[string][]string{
	"env":    {"http", "token"},
	"check":  {"policy"},
	"policy": {"policy"},
	"verify": {"anchor"},
	"init":   {"upstream", "upstream-user", "upstream-password-file", "upstream-ca", "imap-upstream"},
}

// serviceVariablePattern matches the variables that Kubernetes sets for a Service whose name starts with "outseal".
var serviceVariablePattern = regexp.MustCompile(`_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT(_\d+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?)?)$`)

// unbindCommandVariables removes the default variable of each flag that is an
// argument of one command, so that the environment cannot change what a command does.
func unbindCommandVariables(parser *kong.Kong) error {
	var visitNode func(node *kong.Node, path []string)
	visitNode = func(node *kong.Node, path []string) {
		for _, flag := range node.Flags {
			if !isBoundToVariable(path, flag) {
				flag.Envs, flag.Tag.Envs = nil, nil
			}
		}
		for _, child := range node.Children {
			visitNode(child, append(slices.Clip(path), child.Name))
		}
	}
	visitNode(parser.Model.Node, nil)
	return nil
}

func isBoundToVariable(commandPath []string, flag *kong.Flag) bool {
	switch {
	case len(commandPath) == 0:
		return false
	case flag.Tag.Has("env"), slices.Contains(serverCommands, strings.Join(commandPath, " ")):
		return true
	case flag.Name == "data", flag.Name == "config":
		return flag.Target.Type() == reflect.TypeFor[config.Path]()
	}
	return flag.Name == "database" || slices.Contains(clientFlags[commandPath[0]], flag.Name)
}

// checkVariables fails for an OUTSEAL_* variable that is a misspelled setting of
// the selected command. It logs any other unknown one, which may be another program's.
func (e *commandEnv) checkVariables(logFormat string, secrets []config.SecretSource) (err error) {
	known := slices.Clone(clientVariables)
	for _, secret := range secrets {
		known = append(known, secret.Env)
	}
	var flagNames []string
	for _, command := range e.parseContext.Model.Leaves(false) {
		for _, flag := range slices.Concat(command.AllFlags(false)...) {
			known, flagNames = append(known, flag.Envs...), append(flagNames, formatSettingName(flag.Name))
		}
	}
	var settings []string
	for _, flag := range e.parseContext.Flags() {
		if len(flag.Envs) > 0 {
			settings = append(settings, formatSettingName(flag.Name))
		}
	}
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		setting, hasPrefix := strings.CutPrefix(name, variablePrefix)
		if !hasPrefix || slices.Contains(known, name) || serviceVariablePattern.MatchString(name) {
			continue
		}
		// The exact name of another command's flag, such as OUTSEAL_IMAGE, is not a misspelling.
		nearest, isNear := strings.CutPrefix(strictyaml.SuggestName(setting, settings), `did you mean "`)
		if isNear && !slices.Contains(flagNames, strings.ToLower(setting)) {
			err = errors.Join(err, newUsageError(`%s: unknown variable; did you mean "%s`, name, variablePrefix+strings.ToUpper(nearest)))
		} else {
			e.newLogger(logFormat).Warn("ignoring an unknown environment variable", "name", name)
		}
	}
	return err
}

func formatSettingName(flagName string) string { return strings.ReplaceAll(flagName, "-", "_") }
