package strictyaml

import (
	"encoding"
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"
)

func setScalar(destination reflect.Value, raw string) error {
	text := strings.TrimSpace(raw)
	if target, ok := reflect.TypeAssert[encoding.TextUnmarshaler](destination.Addr()); ok {
		return target.UnmarshalText([]byte(text))
	}
	switch {
	case destination.Kind() == reflect.String:
		destination.SetString(raw)
	case destination.Type() == reflect.TypeFor[time.Duration]():
		duration, err := parseDuration(text)
		destination.SetInt(int64(duration))
		return err
	case destination.Kind() == reflect.Bool:
		value, err := parseBool(text)
		destination.SetBool(value)
		return err
	case destination.CanInt():
		number, err := strconv.ParseInt(text, 10, destination.Type().Bits())
		if err != nil {
			return fmt.Errorf("%.40q is not a whole number in range", text)
		}
		destination.SetInt(number)
	case destination.CanUint():
		number, err := strconv.ParseUint(text, 10, destination.Type().Bits())
		if err != nil {
			return fmt.Errorf("%.40q is not a whole number in range", text)
		}
		destination.SetUint(number)
	case destination.CanFloat():
		number, err := strconv.ParseFloat(text, destination.Type().Bits())
		if err != nil || strings.ContainsAny(text, "nN") { // NaN and Inf
			return fmt.Errorf("%.40q is not a number such as 1250.50", text)
		}
		destination.SetFloat(number)
	default:
		return fmt.Errorf("unsupported destination type %s", destination.Type())
	}
	return nil
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%.40q is neither true nor false", text)
}

var leadingDaysPattern = regexp.MustCompile(`^(\d{1,5})d(\d.*)?$`)

// parseDuration parses Go's duration units and also days.
func parseDuration(text string) (time.Duration, error) {
	compact := strings.ToLower(strings.ReplaceAll(text, " ", ""))
	if parts := leadingDaysPattern.FindStringSubmatch(compact); parts != nil {
		days, _ := strconv.Atoi(parts[1]) // the pattern admits only digits
		compact = strconv.Itoa(days*24) + "h" + parts[2]
	}
	duration, err := time.ParseDuration(compact)
	if err != nil || duration < 0 {
		return 0, fmt.Errorf("%.40q is not a duration such as 90s, 5m, 12h or 7d", text)
	}
	return duration, nil
}
