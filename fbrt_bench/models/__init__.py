"""The network family: YOLOv8, FBRT-YOLO and everything between them."""
