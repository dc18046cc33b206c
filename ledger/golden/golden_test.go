package golden

import (
	"reflect"
	"testing"
)

func TestCheckRoundTripAcceptsOnlyAdditions(t *testing.T) {
	type row struct {
		Name  string
		Count int8 `json:"count,omitempty"`
		Rows  []row
	}
	for input, compatible := range map[string]bool{
		`{"Name":"x","count":1,"Rows":[{"Name":"x"}]}`: true,
		`{"Name":"x"}`:            true,
		`{"Title":"x"}`:           false,
		`{"Rows":[{"name":"x"}]}`: false,
		`{"count":"1"}`:           false,
		`{"count":0}`:             false,
		`{"Name":null}`:           false,
	} {
		err := checkRoundTrip([]byte(input), reflect.TypeFor[row]())
		if (err == nil) != compatible {
			t.Errorf("checkRoundTrip(%s) = %v, expected compatible = %t", input, err, compatible)
		}
	}
}
