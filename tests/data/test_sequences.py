import av
import numpy as np
import pytest
from PIL import Image

from reid_zoo import ReidError
from reid_zoo.data.drawn_videos import write_video
from reid_zoo.data.mot import read_mot
from reid_zoo.data.sequences import open_sequences
from reid_zoo.data.video import Video

CLEAN = "1,7,10.5,20,30,40,0.9,-1\n2,7,11,20,30,40,0.8,-1\n"


def mot(tmp_path, text):
    (tmp_path / "door.txt").write_bytes(text.encode())
    return read_mot(tmp_path / "door.txt")


@pytest.fixture
def video(tmp_path):
    """Frame n is grey of level 20 n."""
    write_video(tmp_path / "door.mp4", (Image.new("RGB", (64, 48), (20 * n,) * 3) for n in range(1, 11)), 5)
    return tmp_path / "door.mp4"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "  "),
        "\ufeffTracks of 3 May\r\n\r\nFrame, ID, X, Y, W, H, Conf\r\n" + CLEAN.replace("\n", ",,\r\n,,,\r\n"),
        "# frame,id,bb_left,bb_top,bb_width,bb_height\n" + CLEAN.replace("1,7", '"1.0",7.000e+00'),
    ],
)
def test_a_mot_file_reads_the_same_however_it_was_saved(text, tmp_path):
    rows = mot(tmp_path, text)
    assert rows.boxes.tolist() == [[10.5, 20, 40.5, 60], [11, 20, 41, 60]]
    assert "".join(rows.with_ids({7: 7})) == CLEAN


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("3,7,10,20,30", "5 of the 6 cells"),
        ("3,7,ten,20,30,40", "the left is 'ten'"),
        ("3,7,10,nan,30,40", "the top is 'nan'"),
        ("3.5,7,10,20,30,40", "the frame is 3.5"),
        ("3,1e30,10,20,30,40", "the id is '1e30'"),
        ("3,7,10,20,-30,40", "-30 wide"),
        ("2,7,10,20,30,40", "already has a box in frame 2, on line 2"),
        ("the end", "2 of the 6 cells"),
    ],
)
def test_a_bad_row_is_named_by_its_line(row, message, tmp_path):
    with pytest.raises(ReidError, match=rf"door.txt, line 3: .*{message}"):
        mot(tmp_path, CLEAN + row)


@pytest.mark.parametrize("header", ["id,frame,x,y,w,h", "frame,id,x1,y1,x2,y2", "frame,id,cx,cy,w,h"])
def test_other_columns_are_refused(header, tmp_path):
    with pytest.raises(ReidError, match="line 1: the columns are"):
        mot(tmp_path, f"{header}\n{CLEAN}")


def test_boxes_of_no_track_are_kept_unless_all_are(tmp_path):
    assert [*mot(tmp_path, CLEAN + "2,-1,1,2,3,4,=A1\n").with_ids({7: 1})][-1] == "2,-1,1,2,3,4,'=A1\n"
    with pytest.raises(ReidError, match="run a tracker"):
        mot(tmp_path, CLEAN.replace(",7,", ",-1,"))


def test_a_video_gives_the_frames_asked_for(video):
    footage = Video(video)
    assert (footage.size, footage.rate) == ((64, 48), 5)
    assert [round(frame.mean() / 20) for frame in footage.read([1, 4, 10])] == [1, 4, 10]


def test_a_phones_video_is_turned_upright(tmp_path):
    with av.open(str(tmp_path / "phone.mp4"), "w") as container:
        stream = container.add_stream("mpeg4", 5, width=64, height=48)
        stream.set_display_rotation(90)
        white_right = np.zeros((48, 64, 3), np.uint8)
        white_right[:, 32:] = 255
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(white_right)), *stream.encode()])
    (frame,) = Video(tmp_path / "phone.mp4").read([1])
    assert frame.shape == (64, 48, 3)
    assert frame[:24].mean() > 200 > frame[40:].mean()


def test_a_video_cannot_name_another_file(video, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "list.mp4").write_text(f"ffconcat version 1.0\nfile {video.name}\n")
    with av.open("list.mp4") as unguarded:
        assert next(unguarded.decode()).width == 64
    with pytest.raises(ReidError, match="no video in one file"):
        Video(tmp_path / "list.mp4")


@pytest.mark.parametrize(("frame", "message"), [(11, "ends at frame 10"), (0, "count from 1")])
def test_a_row_outside_the_video_is_named(frame, message, video, tmp_path):
    mot(tmp_path, f"{CLEAN}{frame},7,1,2,3,4\n")
    with pytest.raises(ReidError, match=rf"line 3: there is no frame {frame}.*{message}"):
        open_sequences([video])


def test_a_motchallenge_folder_is_read_by_its_images_numbers(tmp_path):
    for folder in ("img1", "gt"):
        (tmp_path / folder).mkdir()
    for number in (1, 2, 4):
        Image.new("RGB", (8, 8), (number,) * 3).save(tmp_path / f"img1/{number:06}.png")
    (tmp_path / "seqinfo.ini").write_text("[Sequence]\nframeRate=14\n")
    (tmp_path / "gt/gt.txt").write_text(CLEAN)
    (sequence,) = open_sequences([tmp_path])
    assert (sequence.footage.rate, next(sequence.footage.read([4])).max()) == (14, 4)
    with pytest.raises(ReidError, match="both be written"):
        open_sequences([tmp_path, tmp_path])
    (tmp_path / "gt/gt.txt").write_text(CLEAN + "3,7,1,2,3,4")
    with pytest.raises(ReidError, match=r"line 3: there is no frame 3.*000003.jpg"):
        open_sequences([tmp_path])
