package golden

import (
	"encoding"
	"encoding/json"
	"reflect"
	"time"
)

// enumSamples has a valid value for each string type that validates its input.
var enumSamples = []string{"held", "admin"}

// newSample returns a pointer to a value in which every encoded field is non-zero.
func newSample(valueType reflect.Type) any {
	value := reflect.New(valueType)
	fillValue(value.Elem(), map[reflect.Type]int{})
	return value.Interface()
}

// fillValue counts the enclosing struct types in depth, and fills a recursive type two levels deep.
func fillValue(value reflect.Value, depth map[reflect.Type]int) {
	switch value.Type() {
	case reflect.TypeFor[time.Time]():
		value.Set(reflect.ValueOf(time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)))
		return
	case reflect.TypeFor[json.RawMessage]():
		value.SetBytes([]byte(`{"raw":1}`))
		return
	}
	switch kind := value.Kind(); {
	case kind == reflect.Struct && depth[value.Type()] < 2:
		depth[value.Type()]++
		for field, fieldValue := range value.Fields() {
			if field.Tag.Get("json") != "-" && (field.IsExported() || field.Anonymous && field.Type.Kind() == reflect.Struct) {
				fillValue(fieldValue, depth)
			}
		}
		depth[value.Type()]--
	case kind == reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
		fillValue(value.Elem(), depth)
	case kind == reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 1, 1))
		fillValue(value.Index(0), depth)
	case kind == reflect.Array:
		for index := range value.Len() {
			fillValue(value.Index(index), depth)
		}
	case kind == reflect.Map:
		key, element := reflect.New(value.Type().Key()).Elem(), reflect.New(value.Type().Elem()).Elem()
		fillValue(key, depth)
		fillValue(element, depth)
		value.Set(reflect.MakeMap(value.Type()))
		value.SetMapIndex(key, element)
	case kind == reflect.String:
		fillString(value)
	case kind == reflect.Interface && value.NumMethod() == 0:
		value.Set(reflect.ValueOf("x"))
	case kind == reflect.Bool:
		value.SetBool(true)
	case value.CanInt():
		value.SetInt(1)
	case value.CanUint():
		value.SetUint(1)
	case value.CanFloat():
		value.SetFloat(1.5)
	}
}

func fillString(value reflect.Value) {
	if unmarshaler, ok := reflect.TypeAssert[encoding.TextUnmarshaler](value.Addr()); ok {
		for _, text := range enumSamples {
			if unmarshaler.UnmarshalText([]byte(text)) == nil {
				return
			}
		}
	}
	value.SetString("x")
}
