// Package openapitest checks an OpenAPI document against the Go types that its calls read and write.
package openapitest

import (
	"encoding"
	"encoding/json"
	"maps"
	"os"
	"path"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

// document has the parts of OpenAPI that are checked.
type document struct {
	Paths      map[string]map[string]Operation
	Components struct{ Schemas map[string]schema }
}

// Operation is an OpenAPI operation.
type Operation struct {
	Role        string   `yaml:"x-role"`
	RequestBody bodySpec `yaml:"requestBody"`
	Responses   map[string]bodySpec
}

type bodySpec struct {
	Content struct {
		JSON struct {
			Schema  *schema
			Example any
		} `yaml:"application/json"`
	}
}

type schema struct {
	Ref        string `yaml:"$ref"`
	Type       yaml.Node
	AllOf      []schema `yaml:"allOf"`
	Properties map[string]schema
	Items      *schema
}

// BodyTypes holds the request and response types of an operation. Request is nil if there is no request body.
type BodyTypes struct{ Request, Response reflect.Type }

// NewBodyTypes returns the BodyTypes of an operation with a request body.
func NewBodyTypes[Request, Reply any]() BodyTypes {
	return BodyTypes{reflect.TypeFor[Request](), reflect.TypeFor[Reply]()}
}

// NewResponseBodyTypes returns the BodyTypes of an operation without a request body.
func NewResponseBodyTypes[T any]() BodyTypes { return BodyTypes{Response: reflect.TypeFor[T]()} }

// CheckDocument fails t unless the document in file describes exactly the operations and bodies in calls. It returns the operations
// by pattern, such as "GET /v1/queue".
func CheckDocument(t *testing.T, file string, calls map[string]BodyTypes) map[string]Operation {
	t.Helper()
	var d document
	text, err := os.ReadFile(file)
	if err == nil {
		err = yaml.Unmarshal(text, &d)
	}
	if err != nil {
		t.Fatal(err)
	}
	operations := map[string]Operation{}
	for path, methods := range d.Paths {
		for method, operation := range methods {
			operations[strings.ToUpper(method)+" "+path] = operation
		}
	}
	if described, served := slices.Sorted(maps.Keys(operations)), slices.Sorted(maps.Keys(calls)); !slices.Equal(described, served) {
		t.Fatalf("described %q\nserved %q", described, served)
	}
	for pattern, o := range operations {
		d.compareSchema(t, pattern+" request", o.RequestBody.Content.JSON.Schema, calls[pattern].Request)
		d.compareSchema(t, pattern+" reply", o.Responses[strconv.Itoa(o.SuccessStatus())].Content.JSON.Schema, calls[pattern].Response)
	}
	return operations
}

// SuccessStatus returns the operation's success status code.
func (o Operation) SuccessStatus() int {
	status, _ := strconv.Atoi(slices.Min(slices.Collect(maps.Keys(o.Responses)))) // 0 matches no handler.
	return status
}

// Example returns the example request as JSON, or "".
func (o Operation) Example() string {
	if o.RequestBody.Content.JSON.Example == nil {
		return ""
	}
	text, _ := json.Marshal(o.RequestBody.Content.JSON.Example) // An encoding error yields an empty body, which handlers reject.
	return string(text)
}

// compareSchema recursively compares described with typ, to the depth of the schema.
func (d *document) compareSchema(t *testing.T, location string, described *schema, typ reflect.Type) {
	t.Helper()
	if described == nil || typ == nil {
		if described != nil || typ != nil {
			t.Errorf("%s: either the document or the code lacks it", location)
		}
		return
	}
	if typ.Kind() == reflect.Pointer {
		typ = typ.Elem()
	}
	s := d.resolveSchema(*described)
	// A list of types has "null" last.
	if len(s.Type.Content) > 0 {
		s.Type = *s.Type.Content[0]
	}
	switch kind := getJSONType(typ); {
	case s.Type.Value != kind:
		t.Errorf("%s is described as %q, and is %q", location, s.Type.Value, kind)
	case kind == "array":
		d.compareSchema(t, location+"[]", s.Items, typ.Elem())
	case len(s.Properties) > 0:
		fields := getJSONFields(typ)
		if expected, actual := slices.Sorted(maps.Keys(fields)), slices.Sorted(maps.Keys(s.Properties)); !slices.Equal(expected, actual) {
			t.Errorf("%s is described with %v, and has %v", location, actual, expected)
			return
		}
		for name, property := range s.Properties {
			d.compareSchema(t, location+"."+name, &property, fields[name])
		}
	}
}

func (d *document) resolveSchema(s schema) schema {
	if s.Ref != "" {
		return d.resolveSchema(d.Components.Schemas[path.Base(s.Ref)])
	}
	for _, part := range s.AllOf {
		s.Properties = maps.Clone(s.Properties)
		maps.Copy(s.Properties, d.resolveSchema(part).Properties)
	}
	return s
}

// getJSONType returns "" for a type that may hold any JSON value.
func getJSONType(typ reflect.Type) string {
	switch zero := reflect.Zero(typ); {
	case typ == reflect.TypeFor[json.RawMessage]():
		return ""
	case typ.Kind() == reflect.String || typ == reflect.TypeFor[[]byte]() || typ.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return "string"
	case zero.CanInt() || zero.CanUint():
		return "integer"
	case zero.CanFloat():
		return "number"
	case typ.Kind() == reflect.Bool:
		return "boolean"
	case typ.Kind() == reflect.Slice:
		return "array"
	}
	return "object"
}

func getJSONFields(typ reflect.Type) map[string]reflect.Type {
	fields := map[string]reflect.Type{}
	for _, field := range reflect.VisibleFields(typ) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
			fields[name] = field.Type
		}
	}
	return fields
}
