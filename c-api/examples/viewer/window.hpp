// The main window. It has no thread or timer of its own: gpuhost wakes the main loop when there is news.

#ifndef VIEWER_WINDOW_HPP
#define VIEWER_WINDOW_HPP

#include <QImage>
#include <QWidget>

#include "render.hpp"

class GpuPage;
class QLabel;
class QPlainTextEdit;
class QPushButton;

class Window : public QWidget {
public:
    Window();
    ~Window() override;

    const QImage &picture() const { return image; }

private:
    // A callback for any thread, which has the main loop call `method`.
    gpuhost::Wake waking(void (Window::*method)());

    void take_events();
    void start_render();
    void start_band();
    void take_band();
    void end_render(const QString &summary);

    QImage image;
    QLabel *view, *status;
    QPushButton *render_button, *cancel_button;
    QPlainTextEdit *log_view;

    gpuhost::Log log;
    gpuhost::Host host;
    GpuPage *gpu_page;
    gpuhost::Events events;

    // Of the render that is under way. Its job shares `cancel`, since that may outlive the window.
    std::shared_ptr<gpuhost::Cancel> cancel;
    gpuhost::Task<gpuhost::Done<Pixels>> band;
    int top = 0;
    QString fell_back;
};

#endif
