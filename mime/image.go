package mime

import (
	"bytes"
	"encoding/binary"
)

// invalidLength is the length of a file whose structure does not parse.
const invalidLength = -1

// findImageEnd returns the end offset of the image that starts data, or invalidLength. isImage is false if data has no image
// signature.
func findImageEnd(data []byte) (length int64, isImage bool) {
	hasSignature := func(offset int, signatures ...string) bool {
		return len(data) > offset && hasPrefix(data[offset:], signatures...)
	}
	fields := binaryReader{data, binary.LittleEndian}
	switch {
	case hasSignature(0, "\x89PNG\r\n\x1a\n"):
		length = findPNGEnd(data)
	case hasSignature(0, "\xff\xd8\xff"):
		length = findJPEGEnd(data)
	case hasSignature(0, "GIF87a", "GIF89a"):
		length = findGIFEnd(fields)
	case hasSignature(0, "II*\x00", "II\xbc\x01"):
		length = findTIFFEnd(fields)
	case hasSignature(0, "MM\x00*"):
		length = findTIFFEnd(binaryReader{data, binary.BigEndian})
	case hasSignature(0, "\x00\x00\x00\x0cjP  ", "\x00\x00\x00\x0cJXL "), hasSignature(4, "ftypavif", "ftypheic", "ftypheix", "ftypmif1"):
		length = findISOMediaEnd(data)
	case hasSignature(0, "\x00\x00\x01\x00"): // icon
		for i := range fields.readUint(4, 2) {
			length = max(length, fields.readUint(14+16*i, 4)+fields.readUint(18+16*i, 4))
		}
	case hasSignature(0, "\xd7\xcd\xc6\x9a"): // WMF, whose size is in 16-bit words after a 22-byte header
		length = 22 + 2*fields.readUint(28, 4)
	case hasSignature(0, "RIFF") && hasSignature(8, "WEBP"):
		length = 8 + fields.readUint(4, 4)
	case hasSignature(0, "BM") && hasSignature(15, "\x00\x00\x00"):
		length = fields.readUint(2, 4)
	case hasSignature(0, "\x01\x00\x00\x00") && hasSignature(40, " EMF"):
		length = fields.readUint(48, 4)
	default:
		return 0, false
	}
	if length <= 0 || length > int64(len(data)) {
		return invalidLength, true
	}
	return length, true
}

type binaryReader struct {
	data  []byte
	order binary.ByteOrder
}

// readUint returns the integer of size 1, 2 or 4 at offset, or 0 outside the data.
func (f binaryReader) readUint(offset, size int64) int64 {
	switch {
	case size == 0 || offset+size > int64(len(f.data)):
		return 0
	case size == 1:
		return int64(f.data[offset])
	case size == 2:
		return int64(f.order.Uint16(f.data[offset:]))
	}
	return int64(f.order.Uint32(f.data[offset:]))
}

func findPNGEnd(data []byte) int64 {
	const chunkOverhead = 12
	fields := binaryReader{data, binary.BigEndian}
	for offset := int64(8); offset+chunkOverhead <= int64(len(data)); offset += chunkOverhead + fields.readUint(offset, 4) {
		if hasPrefix(data[offset+4:], "IEND") {
			return offset + chunkOverhead
		}
	}
	return invalidLength
}

func findJPEGEnd(data []byte) int64 {
	const endOfImage, startOfScan, firstRestart, lastRestart = 0xd9, 0xda, 0xd0, 0xd7
	inScan := false
	for offset := 2; offset+2 <= len(data); {
		gap := bytes.IndexByte(data[offset:len(data)-1], 0xff)
		if gap < 0 || gap > 0 && !inScan && !isPadding(data[offset:offset+gap]) {
			break
		}
		offset += gap
		switch marker := data[offset+1]; {
		case marker == endOfImage:
			return int64(offset + 2)
		case marker == 0xff:
			offset++
		case marker == 0 || marker >= firstRestart && marker <= lastRestart:
			offset += 2
		default:
			inScan = marker == startOfScan
			offset += 2 + int(binaryReader{data, binary.BigEndian}.readUint(int64(offset+2), 2))
		}
	}
	return invalidLength
}

func findGIFEnd(fields binaryReader) int64 {
	measureColorTable := func(flagsOffset int64) int64 {
		flags := fields.readUint(flagsOffset, 1)
		return flags >> 7 * (6 << (flags & 7))
	}
	for offset := 13 + measureColorTable(10); ; offset++ {
		switch fields.readUint(offset, 1) {
		case ';':
			return offset + 1
		case '!':
			offset += 2
		case ',':
			offset += 11 + measureColorTable(offset+9)
		default:
			return invalidLength
		}
		for fields.readUint(offset, 1) > 0 {
			offset += 1 + fields.readUint(offset, 1)
		}
	}
}

// findISOMediaEnd returns the end offset of an ISO base media or JPEG 2000 file.
func findISOMediaEnd(data []byte) (offset int64) {
	fields, total := binaryReader{data, binary.BigEndian}, int64(len(data))
	for offset+8 <= total && isText(data[offset+4:offset+8]) {
		size := fields.readUint(offset, 4)
		switch {
		case size == 0: // the last box extends to the end of the file
			return total
		case size == 1 && fields.readUint(offset+8, 4) == 0:
			size = fields.readUint(offset+12, 4)
		}
		// A second ftyp box starts another file, such as a motion photo's video.
		if size < 8 || size > total-offset || offset > 12 && hasPrefix(data[offset+4:], "ftyp") {
			break
		}
		offset += size
	}
	return offset
}

var (
	tiffTypeSizes = map[int64]int64{1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, 13: 4}
	// tiffByteCountTags maps the tags that hold offsets of pixel data to those that hold its sizes.
	tiffByteCountTags = map[int64]int64{273: 279, 324: 325, 513: 514, 0xbcc0: 0xbcc1, 0xbcc2: 0xbcc3}
	// tiffDirectoryTags hold offsets of further directories: SubIFDs, Exif, GPS and Interoperability.
	tiffDirectoryTags = map[int64]bool{330: true, 34665: true, 34853: true, 40965: true}
)

// findTIFFEnd returns the greatest offset that a TIFF or JPEG XR directory refers to.
func findTIFFEnd(fields binaryReader) (length int64) {
	type array struct{ offset, itemSize, count int64 }
	const entrySize = 12
	// Directories can form a cycle or share arrays, so the bytes read are bounded.
	budget := 2 * int64(len(fields.data))
	for pending := []int64{fields.readUint(4, 4)}; len(pending) > 0; pending = pending[1:] {
		if pending[0] == 0 {
			continue
		}
		end := pending[0] + 2 + entrySize*fields.readUint(pending[0], 2)
		budget -= end - pending[0] + 4
		if budget < 0 || end > int64(len(fields.data)) {
			return invalidLength
		}
		arrays := map[int64]array{}
		for entry := pending[0] + 2; entry < end; entry += entrySize {
			tag := fields.readUint(entry, 2)
			a := array{entry + 8, tiffTypeSizes[fields.readUint(entry+2, 2)], fields.readUint(entry+4, 4)}
			if a.itemSize*a.count > 4 {
				a.offset = fields.readUint(a.offset, 4)
			}
			arrays[tag], length = a, max(length, a.offset+a.itemSize*a.count)
			if !tiffDirectoryTags[tag] && tiffByteCountTags[tag] == 0 {
				continue
			}
			budget -= 2 * a.count
			if budget < 0 {
				return invalidLength
			}
			for i := int64(0); tiffDirectoryTags[tag] && i < a.count; i++ {
				pending = append(pending, fields.readUint(a.offset+4*i, 4))
			}
		}
		for offsetTag, byteCountTag := range tiffByteCountTags {
			offsets, sizes := arrays[offsetTag], arrays[byteCountTag]
			for i := range min(offsets.count, sizes.count) {
				length = max(length, fields.readUint(offsets.offset+i*offsets.itemSize, offsets.itemSize)+fields.readUint(sizes.offset+i*sizes.itemSize, sizes.itemSize))
			}
		}
		length, pending = max(length, end+4), append(pending, fields.readUint(end, 4))
	}
	return length
}
